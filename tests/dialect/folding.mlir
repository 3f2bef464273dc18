// RUN: mg-opt %s -p simplify,dead-code | filecheck %s
// Constants fold, but x * 0 stays: x may be infinite, NaN or negative.

"mg.function"() <{sym_name = "f"}> ({
^bb0(%x: tensor<f64>):
  %two = "mg.constant"() <{value = dense<2.0> : tensor<f64>}> : () -> tensor<f64>
  %four = "mg.add"(%two, %two) : (tensor<f64>, tensor<f64>) -> tensor<f64>
  %zero = "mg.sub"(%two, %two) : (tensor<f64>, tensor<f64>) -> tensor<f64>
  %kept = "mg.mul"(%x, %zero) : (tensor<f64>, tensor<f64>) -> tensor<f64>
  "mg.yield"(%four, %kept) : (tensor<f64>, tensor<f64>) -> ()
  // CHECK: [[FOUR:%[a-z0-9]+]] = "mg.constant"() <{value = dense<4.0
  // CHECK-NOT: mg.add
  // CHECK-NOT: mg.sub
  // CHECK: [[KEPT:%[a-z0-9]+]] = "mg.mul"
  // CHECK-NEXT: "mg.yield"([[FOUR]], [[KEPT]])
}) : () -> ()
