# Save what every contestant starts chapter 36 from.
import recipe

save("inputs.safetensors", (weights = recipe.training_weights(1, 2, 2),
                            tokens = recipe.shuffled_sequences()[:16],
                            positions = recipe.positions(7, 8, base = 10)))
