"""The network in plain torch. Shapes: B batch, J source tokens, I target tokens, D width, H heads."""
