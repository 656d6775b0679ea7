"""Opt-in AES-GCM encryption of payloads and stored content, with key rotation."""

import base64
import binascii
import dataclasses
import hashlib
import hmac
import os
from collections.abc import Awaitable, Callable, Sequence

from temporalio.api.common.v1 import Payload
from temporalio.client import Client, ClientConfig, Plugin
from temporalio.converter import (
    DataConverter,
    DefaultFailureConverterWithEncodedAttributes,
    PayloadCodec,
)
from temporalio.service import ConnectConfig, ServiceClient

SETTING = "STEPWELL_ENCRYPTION_KEYS"
ENCODING = b"binary/encrypted"
ID_BYTES, NONCE_BYTES = 8, 12


class Keys:
    """The first key encrypts, and any of them decrypts. A key's id is derived from the key."""

    def __init__(self, setting: str) -> None:
        try:
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        except ImportError:
            raise ValueError(
                f"{SETTING} needs the extra: pip install 'stepwell[encryption]'"
            ) from None
        keys = [_key(text) for text in setting.split(",")]
        self._ciphers = {_id_of(key): AESGCM(key) for key in keys}
        self.ids = [key_id.hex() for key_id in self._ciphers]
        self.search_secrets = [hmac.digest(key, b"stepwell search", "sha256") for key in keys]

    def seal(self, data: bytes) -> bytes:
        """The key's id, a random nonce, and the ciphertext with its tag."""
        (key_id, cipher), nonce = next(iter(self._ciphers.items())), os.urandom(NONCE_BYTES)
        return key_id + nonce + cipher.encrypt(nonce, data, key_id)

    def open(self, sealed: bytes) -> bytes:
        """Raises ValueError if the key is not here, or the data has been changed."""
        from cryptography.exceptions import InvalidTag

        key_id, rest = sealed[:ID_BYTES], sealed[ID_BYTES:]
        if key_id not in self._ciphers:
            raise ValueError(f"It is encrypted with key {key_id.hex()}, which {SETTING} lacks.")
        try:
            return self._ciphers[key_id].decrypt(rest[:NONCE_BYTES], rest[NONCE_BYTES:], key_id)
        except InvalidTag:
            raise ValueError("It is encrypted, and has been damaged.") from None


def configured_keys() -> Keys | None:
    setting = os.environ.get(SETTING, "").strip()
    return Keys(setting) if setting else None


def _key(text: str) -> bytes:
    try:
        key = base64.b64decode(text.strip(), validate=True)
    except (binascii.Error, ValueError):
        key = b""
    if len(key) != 32:
        raise ValueError(
            f"{SETTING} holds keys of 32 bytes in base64, with commas between them. "
            "To make one: openssl rand -base64 32"
        )
    return key


def _id_of(key: bytes) -> bytes:
    return hashlib.sha256(b"stepwell key id" + key).digest()[:ID_BYTES]


class Codec(PayloadCodec):
    def __init__(self, keys: Keys) -> None:
        self._keys = keys

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        metadata = {"encoding": ENCODING, "encryption-key-id": self._keys.ids[0].encode()}
        sealed = [self._keys.seal(payload.SerializeToString()) for payload in payloads]
        return [Payload(metadata=metadata, data=data) for data in sealed]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [self._decoded(payload) for payload in payloads]

    def _decoded(self, payload: Payload) -> Payload:
        """What cannot be opened passes as it is, for its reader to refuse.

        To raise here would fail the workflow task for ever, over one corrupt signal.
        """
        if payload.metadata.get("encoding") != ENCODING:
            return payload
        try:
            return Payload.FromString(self._keys.open(payload.data))
        except ValueError:
            return payload


def encrypting(converter: DataConverter = DataConverter.default) -> DataConverter:
    """One that encrypts, if keys are set and this one has no codec yet."""
    keys = configured_keys()
    if keys is None or converter.payload_codec is not None:
        return converter
    return dataclasses.replace(
        converter,
        payload_codec=Codec(keys),
        failure_converter_class=DefaultFailureConverterWithEncodedAttributes,
    )


def protected(temporal: Client) -> Client:
    """A client on the same connection that encrypts, if keys are set and it has no codec yet."""
    if configured_keys() is None or temporal.data_converter.payload_codec is not None:
        return temporal
    config = temporal.config()
    config["data_converter"] = encrypting(config["data_converter"])
    if config["plugins"]:
        config["plugins"] = [*config["plugins"], _Encrypting()]
    return Client(**config)


class _Encrypting(Plugin):
    """Comes after a client's own plugins, since any of them may replace its converter."""

    def configure_client(self, config: ClientConfig) -> ClientConfig:
        config["data_converter"] = encrypting(config["data_converter"])
        return config

    async def connect_service_client(
        self, config: ConnectConfig, next: Callable[[ConnectConfig], Awaitable[ServiceClient]]
    ) -> ServiceClient:
        return await next(config)
