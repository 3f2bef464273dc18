// RUN: mg-opt %s -p simplify | filecheck %s
// Equal operations merge. The two zeros are not equal.

"mg.function"() <{sym_name = "f"}> ({
^bb0(%x: tensor<f64>):
  %plus = "mg.constant"() <{value = dense<0.0> : tensor<f64>}> : () -> tensor<f64>
  %minus = "mg.constant"() <{value = dense<-0.0> : tensor<f64>}> : () -> tensor<f64>
  %a = "mg.exp"(%x) : (tensor<f64>) -> tensor<f64>
  %b = "mg.exp"(%x) : (tensor<f64>) -> tensor<f64>
  "mg.yield"(%a, %b, %plus, %minus) : (tensor<f64>, tensor<f64>, tensor<f64>, tensor<f64>) -> ()
  // CHECK: [[PLUS:%[a-z0-9]+]] = "mg.constant"() <{value = dense<0.0
  // CHECK: [[MINUS:%[a-z0-9]+]] = "mg.constant"() <{value = dense<-0.0
  // CHECK: [[A:%[a-z0-9]+]] = "mg.exp"
  // CHECK-NEXT: "mg.yield"([[A]], [[A]], [[PLUS]], [[MINUS]])
}) : () -> ()
