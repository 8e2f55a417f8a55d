"""A `Spec`, which is all that decides the output of a tokenizer, and the engine that it compiles to."""
