"""Selection and estimation of vine copulas."""
