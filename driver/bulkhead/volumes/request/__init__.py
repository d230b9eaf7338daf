"""What a request asks for: text in, frozen values out.

Pod authors are untrusted, so none of their text gets past this package. A refusal names the cause and the fix. The
chart's admission policies make the same checks at `kubectl apply`, from the tables in `attributes`.
"""
