"""How a call is compiled, padded, batched, differentiated, sharded and interrupted."""
