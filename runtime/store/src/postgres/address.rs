//! A `postgres://` URL, with `sslmode` and `sslrootcert` as libpq reads them.

use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_postgres::Config;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::explained;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A server that has vanished, and closed nothing, is noticed after this long.
const SILENCE: Duration = Duration::from_secs(5);

/// Where the database is, and how it is reached.
#[derive(Clone)]
pub(super) struct Address {
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

impl Address {
    /// No error repeats the URL, which may hold a password.
    pub fn parse(url: &str) -> Result<Self, String> {
        let (base, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        let (ours, others): (Vec<&str>, Vec<&str>) =
            (query.split('&').filter(|pair| !pair.is_empty()))
                .partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
        let value = |key: &str| {
            let encoded =
                ours.iter().rev().find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
            encoded.map(|encoded| percent_decode_str(encoded).decode_utf8_lossy())
        };
        let rest = base.split_once("://").map_or(base, |(_, rest)| rest);
        let mut config: Config = format!("postgres://{rest}?{}", others.join("&"))
            .parse()
            .map_err(|error| explained(&error))?;

        let (mode, roots) = (
            value("sslmode").unwrap_or("prefer".into()).to_ascii_lowercase(),
            value("sslrootcert"),
        );
        config.ssl_mode(match &*mode {
            "disable" => SslMode::Disable,
            "prefer" if roots.is_none() => SslMode::Prefer,
            "prefer" | "require" | "verify-full" => SslMode::Require,
            _ => return Err("sslmode must be disable, prefer, require or verify-full".into()),
        });
        let tls = tls(mode == "verify-full", roots.as_deref().filter(|_| mode != "disable"));
        let connect_timeout = config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        config.connect_timeout(connect_timeout).target_session_attrs(TargetSessionAttrs::ReadWrite);
        config
            .keepalives_idle(SILENCE / 2)
            .keepalives_interval(Duration::from_secs(1))
            .tcp_user_timeout(SILENCE);
        Ok(Self {
            config,
            tls: MakeRustlsConnect::new(tls.map_err(|error| format!("TLS: {error}"))?),
        })
    }
}

fn tls(verifies: bool, roots: Option<&str>) -> Result<ClientConfig, Box<dyn std::error::Error>> {
    #[allow(deprecated, reason = "it builds in seconds, and with no C++ toolchain")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?;
    let builder = match roots {
        None if !verifies => {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate(provider)))
        }
        None | Some("system") => builder.with_platform_verifier()?,
        Some(file) => {
            let mut store = RootCertStore::empty();
            for certificate in
                CertificateDer::pem_file_iter(file).map_err(|error| format!("{file}: {error}"))?
            {
                store.add(certificate?)?;
            }
            builder.with_root_certificates(store)
        }
    };
    Ok(builder.with_no_client_auth())
}

/// What `prefer` and `require` mean: encrypted, to whoever answers.
#[derive(Debug)]
struct AnyCertificate(Arc<CryptoProvider>);

type Verdict<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls12_signature(
            message,
            certificate,
            signed,
            &self.0.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls13_signature(
            message,
            certificate,
            signed,
            &self.0.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
