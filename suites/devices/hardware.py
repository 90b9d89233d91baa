"""The devices that a backend has, and the device that an array is on."""

from typing import Any

import pytest

import jitconform as jc

from ..frameworks import jax, tf


def devices(backend: jc.Backend, platform: str = "cpu") -> list[Any]:
    """In the framework's own form: names for TensorFlow, objects for JAX."""
    if backend.name == "tf":
        return [device.name for device in tf.config.list_logical_devices(platform.upper())]
    try:
        return list(jax.devices(platform))
    except RuntimeError:
        return []


def require_gpus(backend: jc.Backend, count: int = 1) -> list[Any]:
    found = devices(backend, "gpu")
    if len(found) < count:
        pytest.skip("needs a GPU" if count == 1 else f"needs {count} GPUs")
    return found


def on(backend: jc.Backend, device: Any) -> Any:
    """A scope whose ops run on `device`."""
    return tf.device(device) if backend.name == "tf" else jax.default_device(device)


def put(backend: jc.Backend, values: Any, device: Any) -> Any:
    with on(backend, device):
        array = backend.array(values)
        return tf.identity(array) if backend.name == "tf" else jax.device_put(array, device)


def home(backend: jc.Backend, array: Any) -> Any:
    """The device whose memory holds an array, in the form that `devices` gives."""
    if backend.name == "tf":
        return array.backing_device[array.backing_device.index("/device:") :]
    (device,) = array.devices()
    return device
