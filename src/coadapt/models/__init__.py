"""Whatever answers a request: the local engine, hosted models, and the chat formats between them."""
