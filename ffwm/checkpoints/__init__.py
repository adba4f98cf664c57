"""Reading and writing checkpoints and pretrained weights, without executing code from them."""
