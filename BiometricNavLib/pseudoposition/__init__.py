"""Motion from echoes and ordinary k-space, without a navigator."""
