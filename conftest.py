"""Checkout-only settings. Behaviour lives in the plugins, because this file does not ship."""

pytest_plugins = ["pytester"]
collect_ignore = [".links"]
