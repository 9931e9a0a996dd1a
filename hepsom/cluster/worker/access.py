"""What a worker needs in order to join a run: the scheduler's address and the run's own TLS key."""

import datetime
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from hepsom.errors import StoreError

if TYPE_CHECKING:
    from distributed import Security


@dataclass(frozen=True)
class Credentials:
    certificate: str
    key: str = field(repr=False)

    @classmethod
    def create(cls) -> "Credentials":
        """Unlike dask's temporary ones, these are already valid on a node whose clock is behind."""
        from cryptography import x509
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import ec

        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "hepsom")])
        now = datetime.datetime.now(datetime.UTC)
        certificate = x509.CertificateBuilder(
            issuer_name=name,
            subject_name=name,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - datetime.timedelta(days=1),
            not_valid_after=now + datetime.timedelta(days=365),
        ).sign(key, hashes.SHA256())
        pem = serialization.Encoding.PEM
        return cls(
            certificate.public_bytes(pem).decode(),
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode(),
        )

    def security(self) -> "Security":
        from distributed import Security

        files: dict[str, str] = {}
        for role in ("client", "scheduler", "worker"):
            files |= {f"tls_{role}_cert": self.certificate, f"tls_{role}_key": self.key}
        return Security(require_encryption=True, tls_ca_file=self.certificate, **files)


@dataclass(frozen=True)
class Access:
    """Workers read it from standard input, so it shows in no command line or job script."""

    scheduler: str
    credentials: Credentials
    interface: str | None
    scratch: str | None
    memory_bytes: int

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode() + b"\n"

    def save(self, path: Path) -> None:
        """Write a file that only its owner can read."""
        try:
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                if os.fstat(file.fileno()).st_mode & 0o077:
                    raise StoreError(
                        f"{path.parent} ignores file permissions, so the run's key would not be private. "
                        'Choose another output folder, or set launch = "srun", which stores no key'
                    )
                file.write(self.encode())
        except OSError as error:
            raise StoreError.unwritable(path, error) from error

    @classmethod
    def decode(cls, line: bytes) -> "Access":
        fields = json.loads(line)
        return cls(**fields | {"credentials": Credentials(**fields["credentials"])})
