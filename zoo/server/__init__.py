"""The page and the HTTP interface: they read a request, call one workflow, and send the result. See docs/serve.md."""
