"""How each value came about, and the state that outlives it."""
