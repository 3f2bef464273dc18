// RUN: mg-opt %s -p dead-code | filecheck %s
// Unused work goes, even as the state of a loop. A check stays.

"mg.function"() <{sym_name = "f"}> ({
^bb0(%x: tensor<f64>, %n: tensor<i64>, %c: tensor<i1>):
  %unused = "mg.exp"(%x) : (tensor<f64>) -> tensor<f64>
  "mg.check"(%c) <{details = "{}"}> : (tensor<i1>) -> ()
  %live, %dead = "mg.for"(%n, %x, %unused) ({
  ^bb1(%i: tensor<i64>, %a: tensor<f64>, %b: tensor<f64>):
    %c1 = "mg.sin"(%a) : (tensor<f64>) -> tensor<f64>
    %c2 = "mg.cos"(%b) : (tensor<f64>) -> tensor<f64>
    "mg.yield"(%c1, %c2) : (tensor<f64>, tensor<f64>) -> ()
  }) : (tensor<i64>, tensor<f64>, tensor<f64>) -> (tensor<f64>, tensor<f64>)
  "mg.yield"(%live) : (tensor<f64>) -> ()
  // CHECK-NOT: mg.exp
  // CHECK: mg.check
  // CHECK: mg.for
  // CHECK: mg.sin
  // CHECK-NEXT: mg.yield
}) : () -> ()
