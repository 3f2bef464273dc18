# Name what a photograph shows, with ResNet-18: mgc run examples/resnet.mg picture=photo.jpg
precision f32
import nn

param picture = "photo.jpg"
const weights = "hf://timm/resnet18.a1_in1k/model.safetensors"
const labels = "hf://microsoft/resnet-50/config.json"  # It names the same thousand classes.

# A batch norm that has stopped learning only scales and shifts, so it joins its convolution.
def joined(conv, norm) {
  let scale = norm.weight / sqrt(norm.running_var + 1e-5)
  return (weight = conv.weight * scale[:, none, none, none],
          bias = (norm.bias - norm.running_mean * scale)[:, none, none])
}

let w = load(weights)
let stem, head = joined(w.conv1, w.bn1), w.fc
def block(x) = (first = joined(x.conv1, x.bn1), second = joined(x.conv2, x.bn2),
                shortcut = joined(x.downsample[0], x.downsample[1]) if has(x, "downsample") else none)
let stages = ((block(x) for x in stage) for stage in (w.layer1, w.layer2, w.layer3, w.layer4))

def convolved(x, layer, stride = 1) {
  return nn.conv2d(x, layer.weight, stride, size(layer.weight, -1) // 2) + layer.bias
}

# A block with a shortcut halves the picture's sides.
def residual(x, block) {
  let stride = 1 if block.shortcut == none else 2
  let kept = x if block.shortcut == none else convolved(x, block.shortcut, stride)
  return relu(convolved(relu(convolved(x, block.first, stride)), block.second) + kept)
}

def through(x, stage) = residual(residual(x, stage[0]), stage[1])

def logits(images) {
  let x = nn.max_pool2d(relu(convolved(images, stem, 2)), 3, 2, 1)
  let features = through(through(through(through(x, stages[0]), stages[1]), stages[2]), stages[3])
  return nn.linear(mean(features, axis = (2, 3)), head)
}

# The shares of `n` old pixels in each of 224 new ones, which span `side` in the middle.
def shares(n, side) {
  let scale = side / 224
  let centres = (arange(224) + 0.5) * scale + (n - side) / 2
  let near = relu(1 - abs(arange(n)[none, :] + 0.5 - centres[:, none]) / maximum(scale, 1))
  return near / sum(near, axis = 1, keep = true)
}

let pixels = permute(load(picture), 2, 0, 1) / 255
let height, width = size(pixels, 1), size(pixels, 2)
let side = 0.95 * minimum(height, width)
let small = shares(height, side) @ pixels @ transpose(shares(width, side))
let input = (small - [0.485, 0.456, 0.406][:, none, none]) / [0.229, 0.224, 0.225][:, none, none]

let chances, classes = top_k(nn.softmax(logits(input[none])[0]), 5)
let names = text(read_bytes(labels))
for i in range(5) {
  let name = json_string(names, "id2label.{classes[i]}")
  print "{chances[i]:6.1%}  {name}"
}
