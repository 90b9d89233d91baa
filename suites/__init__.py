"""The built-in conformance suites and their ledger."""
