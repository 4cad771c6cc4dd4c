"""Training of weights: LoRA on prefix trees, where each method is a recipe of parts."""
