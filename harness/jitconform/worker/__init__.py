"""The worker: a supervised process that runs compiled code, so that a crash or a hang costs one call.

`supervisor.Worker` holds it to its limits. It is started in one of two ways: as a pytest run of its own
(`pytest_session`), or as a fork of a process that has only imported the frameworks (`pool`).
"""
