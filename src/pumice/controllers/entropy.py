"""The only randomness that controllers have."""

from __future__ import annotations

import random
from itertools import count
from math import gcd, prod
from typing import TYPE_CHECKING, NamedTuple

from pumice.api.memos import memoized

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

_BITS = 2048
_EXPONENT = 65537


class KeyPair(NamedTuple):
    """The SSH keys of one Job."""

    private: str  # PKCS#1 PEM
    public: str  # a line of authorized_keys


class Entropy(NamedTuple):
    """A source of random keys: the system's, or with a seed a predictable one, which suits only a simulation."""

    seed: int | None

    def ssh_key(self) -> KeyPair:
        if self.seed is not None:
            return _seeded_key(self.seed)
        from cryptography.hazmat.primitives.asymmetric import rsa

        return _spell(rsa.generate_private_key(_EXPONENT, _BITS))


@memoized(8)
def _seeded_key(seed: int) -> KeyPair:
    """One key serves a whole simulation: it guards nothing, and finding primes costs more than a hundred Jobs do."""
    from cryptography.hazmat.primitives.asymmetric import rsa

    source = random.Random(seed)
    p, q = _prime(source), _prime(source)
    d = rsa.rsa_recover_private_exponent(_EXPONENT, p, q)
    factors = rsa.rsa_crt_dmp1(d, p), rsa.rsa_crt_dmq1(d, q), rsa.rsa_crt_iqmp(p, q)
    numbers = rsa.RSAPrivateNumbers(p, q, d, *factors, rsa.RSAPublicNumbers(_EXPONENT, p * q))
    return _spell(numbers.private_key(unsafe_skip_rsa_key_validation=True))


def _prime(source: random.Random) -> int:
    small_factors = prod(range(3, 2000, 2))
    # With the two top bits of each prime set, their product has the full length.
    start = source.getrandbits(_BITS // 2) | 3 << (_BITS // 2 - 2) | 1
    return next(n for n in count(start, 2) if gcd(n, small_factors) == 1 and n % _EXPONENT != 1 and pow(2, n, n) == 2)


def _spell(key: RSAPrivateKey) -> KeyPair:
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

    private = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    return KeyPair(private.decode(), public.decode() + "\n")
