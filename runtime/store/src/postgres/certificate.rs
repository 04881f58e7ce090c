//! Checks a server's certificate as libpq does, which takes more than a browser would: X.509
//! version 1, a certificate that is its own root, and a host that is named only as the common name.
//! PostgreSQL's manual makes all three.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use webpki::{RawPublicKeyEntity, anchor_from_trusted_cert, spki_for_anchor};
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::oid::db::rfc5280::{ID_CE_NAME_CONSTRAINTS, ID_CE_SUBJECT_ALT_NAME};
use x509_cert::der::{Decode, Encode};
use x509_cert::{Certificate, Version};

#[derive(Debug)]
pub(super) struct Verifier {
    /// With `None` any certificate will do, as long as the server has its key.
    pub roots: Option<Vec<CertificateDer<'static>>>,
    pub checks_name: bool,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn check_issuer(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        roots: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        let is_own_root = roots.contains(leaf);
        let version_1 = decode(leaf).ok().filter(|it| it.tbs_certificate.version == Version::V1);
        if !is_own_root && version_1.is_none() {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots.iter().cloned());
            let leaf = ParsedCertificate::try_from(leaf)?;
            let algorithms = self.algorithms.all;
            return verify_server_cert_signed_by_trust_anchor(
                &leaf,
                &store,
                intermediates,
                now,
                algorithms,
            );
        }
        let is_issuer = |root| version_1.as_ref().is_some_and(|leaf| self.has_signed(root, leaf));
        if !is_own_root && !roots.iter().any(is_issuer) {
            return Err(CertificateError::UnknownIssuer.into());
        }
        let validity = decode(leaf)?.tbs_certificate.validity;
        if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
            return Err(CertificateError::NotValidYet.into());
        }
        if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
            return Err(CertificateError::Expired.into());
        }
        Ok(())
    }

    /// Whether `root` itself has signed `leaf`. A version 1 certificate has no extensions, so no
    /// rule of a chain applies to it, unless the root limits the names that it may sign.
    fn has_signed(&self, root: &CertificateDer<'_>, leaf: &Certificate) -> bool {
        let (Ok(key), Ok(signed), Ok(algorithm), Some(signature)) = (
            public_key(root),
            leaf.tbs_certificate.to_der(),
            leaf.tbs_certificate.signature.to_der(),
            leaf.signature.as_bytes(),
        ) else {
            return false;
        };
        let Ok(key) = RawPublicKeyEntity::try_from(&key) else { return false };
        // rustls names an algorithm without the tag and the length that come first in DER.
        let mut named = (self.algorithms.all.iter())
            .filter(|known| algorithm.get(2..) == Some(known.signature_alg_id().as_ref()));
        decode(root).is_ok_and(|root| root.tbs_certificate.subject == leaf.tbs_certificate.issuer)
            && !may_limit_names(root)
            && named.any(|known| key.verify_signature(*known, &signed, signature).is_ok())
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            self.check_issuer(leaf, intermediates, roots, now)?;
            // An issuer's limit on names is checked only against alternative names.
            let is_named_plainly = || {
                has_common_name(leaf, &host.to_str())
                    && !roots.iter().chain(intermediates).any(may_limit_names)
            };
            if self.checks_name && !is_named_plainly() {
                let leaf = ParsedCertificate::try_from(leaf);
                verify_server_name(&leaf.or(Err(CertificateError::NotValidForName))?, host)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        let key = RawPublicKeyEntity::try_from(&key).or(Err(CertificateError::BadEncoding))?;
        let of_scheme = self.algorithms.mapping.iter().filter(|(it, _)| *it == signed.scheme);
        let mut algorithms = of_scheme.flat_map(|(_, algorithms)| *algorithms);
        if algorithms.any(|it| key.verify_signature(*it, message, signed.signature()).is_ok()) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn decode(certificate: &CertificateDer<'_>) -> Result<Certificate, CertificateError> {
    Certificate::from_der(certificate).or(Err(CertificateError::BadEncoding))
}

/// webpki reads version 1 only in a root. Reading a certificate as one does not make it trusted.
fn public_key(
    certificate: &CertificateDer<'_>,
) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
    let anchor = anchor_from_trusted_cert(certificate).or(Err(CertificateError::BadEncoding))?;
    Ok(spki_for_anchor(&anchor))
}

fn has_extension(certificate: &Certificate, id: ObjectIdentifier) -> bool {
    certificate.tbs_certificate.extensions.iter().flatten().any(|it| it.extn_id == id)
}

fn may_limit_names(issuer: &CertificateDer<'_>) -> bool {
    decode(issuer).ok().is_none_or(|issuer| has_extension(&issuer, ID_CE_NAME_CONSTRAINTS))
}

/// Whether `host` is the common name of a certificate that has no alternative names.
fn has_common_name(certificate: &CertificateDer<'_>, host: &str) -> bool {
    let Ok(certificate) = decode(certificate) else { return false };
    let mut attributes = certificate.tbs_certificate.subject.0.iter().flat_map(|it| it.0.iter());
    let name = attributes.find(|attribute| attribute.oid == COMMON_NAME);
    let Some(name) = name.map(|attribute| attribute.value.value()) else { return false };
    let is_match = match (name.strip_prefix(b"*."), host.split_once('.')) {
        (Some(domain), Some((_, hosts_domain))) => {
            domain.eq_ignore_ascii_case(hosts_domain.as_bytes())
        }
        _ => name.eq_ignore_ascii_case(host.as_bytes()),
    };
    is_match && !has_extension(&certificate, ID_CE_SUBJECT_ALT_NAME)
}
