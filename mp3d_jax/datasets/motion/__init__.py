"""Motion capture formats, and poses drawn from them."""
