// RUN: mg-opt %s -p differentiate,dead-code | filecheck %s
// The slope of sin is cos, and the loss goes if nothing reads it.

"mg.function"() <{sym_name = "f"}> ({
^bb0(%x: tensor<f64>):
  %loss, %slope = "mg.grad"(%x) ({
  ^bb1(%at: tensor<f64>):
    %y = "mg.sin"(%at) : (tensor<f64>) -> tensor<f64>
    "mg.yield"(%y) : (tensor<f64>) -> ()
  }) : (tensor<f64>) -> (tensor<f64>, tensor<f64>)
  "mg.yield"(%slope) : (tensor<f64>) -> ()
  // CHECK: ^bb0([[X:%[a-z0-9]+]]:
  // CHECK-NOT: mg.grad
  // CHECK-NOT: mg.sin
  // CHECK: "mg.cos"([[X]])
  // CHECK-NOT: mg.grad
  // CHECK: mg.yield
}) : () -> ()
