// RUN: mg-opt %s -p simplify | filecheck %s
// What does not depend on the loop leaves it, unless it has an effect.

"mg.function"() <{sym_name = "f"}> ({
^bb0(%x: tensor<f64>, %n: tensor<i64>):
  %total = "mg.for"(%n, %x) ({
  ^bb1(%i: tensor<i64>, %sum: tensor<f64>):
    %same = "mg.exp"(%x) : (tensor<f64>) -> tensor<f64>
    "mg.print"(%same) <{details = "{}"}> : (tensor<f64>) -> ()
    %next = "mg.add"(%sum, %same) : (tensor<f64>, tensor<f64>) -> tensor<f64>
    "mg.yield"(%next) : (tensor<f64>) -> ()
  }) : (tensor<i64>, tensor<f64>) -> tensor<f64>
  "mg.yield"(%total) : (tensor<f64>) -> ()
  // CHECK: mg.exp
  // CHECK: mg.for
  // CHECK-NOT: mg.exp
  // CHECK: mg.print
  // CHECK-NEXT: mg.add
}) : () -> ()
