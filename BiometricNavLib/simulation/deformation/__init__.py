"""Known deformations of a gland by finite elements, to validate registration (Lasso 2011, section 3.4.5)."""
