"""A jaxpr as a program: `trace` follows it, and the other modules map its primitives to the catalogue's ops."""
