"""What `checkpoint` saves, and `gradcheck` on a gradient of one's own."""

from pathlib import Path

from tests.programs.plans import plan_of

MODEL = (Path(__file__).parents[2] / "examples/gpt/model.mg").read_text()
STEP = """
def block(x, layer) {
  let q, k, v = project(x, layer)
  return absorb(x, nn.attention(q, k, v), layer)
}
def total(x, w) {
  var y = x
  for layer in w.layers { y = WRAPPED(y, layer) }
  return sum(y * y)
}
let w = new_weights(8, 64, 32, 2, 12)
print sum(grad(p => total(p[0], p[1]))((normal(64, 64, 32), w))[1].layers[0].up)
"""


def test_checkpoints_more_than_halve_a_deep_models_memory():
    plain, saving = (
        plan_of(MODEL + STEP.replace("WRAPPED", name)) for name in ("block", "checkpoint(block)")
    )
    assert saving.arena.static_bytes < plain.arena.static_bytes / 2


def test_gradcheck_finds_a_wrong_custom_gradient(mgc):
    for factor, status in (2, 0), (3, 3):
        Path("p.mg").write_text(
            f"let f = custom_grad(x => x * x, (up, y, x) => {factor} * up * x)\n"
            "print vmap(grad(f))([1.0, 2.0])"
        )
        assert mgc("gradcheck p.mg").status == status


def test_curves_and_logarithmic_axes(mgc):
    Path("p.mg").write_text(
        "param rate = 0.5\nparam seed = 0\n"
        "for i in range(1, 900) { report(step = i, loss = rate ** (i / 99), test_loss = 0.1) }"
    )
    assert mgc("sweep p.mg rate=0.5,0.1 seed=1,2 --curves c.svg --log xy").status == 0
    drawn = Path("c.svg").read_text()
    assert all(f"<!-- {text} -->" in drawn for text in ("rate=0.1 test_loss", "0.0001", "100"))
