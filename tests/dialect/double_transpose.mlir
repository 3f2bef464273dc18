// RUN: mg-opt %s -p simplify,dead-code | filecheck %s
// Two transposes cancel.

"mg.function"() <{sym_name = "f"}> ({
^bb0(%x: tensor<2x3xf64>):
  %once = "mg.transpose"(%x) <{permutation = array<i64: 1, 0>}> : (tensor<2x3xf64>) -> tensor<3x2xf64>
  %twice = "mg.transpose"(%once) <{permutation = array<i64: 1, 0>}> : (tensor<3x2xf64>) -> tensor<2x3xf64>
  "mg.yield"(%twice) : (tensor<2x3xf64>) -> ()
  // CHECK: ^bb0([[X:%[a-z0-9]+]]:
  // CHECK-NEXT: "mg.yield"([[X]])
}) : () -> ()
