"""Certificates for tests of TLS."""

import datetime
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def make_identities(folder):
    """Self-signed certificates for 127.0.0.1: by name, the certificate's file and the key's."""
    files = {}
    now = datetime.datetime.now(datetime.timezone.utc)
    for name in ("server", "client"):
        key = ec.generate_private_key(ec.SECP256R1())
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        day = datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
        address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
        certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
        files[name] = folder / f"{name}.crt", folder / f"{name}.key"
        pem = serialization.Encoding.PEM
        files[name][0].write_bytes(certificate.public_bytes(pem))
        files[name][1].write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
    return files
