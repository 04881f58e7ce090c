//! Whether and how a connection is encrypted: libpq's `sslmode` and the files that go with it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, SupportedProtocolVersion};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::certificate::Verifier;
use super::url::{Parameters, malformed};

pub(super) struct Tls {
    /// The modes to try in turn, for as long as the server turns one down.
    pub modes: &'static [SslMode],
    roots: Roots,
    identity: Option<Identity>,
    versions: Vec<&'static SupportedProtocolVersion>,
    sends_host_name: bool,
    provider: Arc<CryptoProvider>,
}

/// What the server's certificate is checked against.
enum Roots {
    None,
    System(Arc<dyn ServerCertVerifier>),
    File { path: PathBuf, checks_name: bool },
}

/// The files with which a node shows the server who it is.
struct Identity {
    certificate: PathBuf,
    key: PathBuf,
}

impl Tls {
    pub fn new(parameters: &Parameters) -> Result<Self, String> {
        #[allow(deprecated, reason = "it builds in seconds, and with no C++ toolchain")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mode = parameters.text("sslmode")?.unwrap_or("prefer").to_ascii_lowercase();
        let roots = Roots::new(parameters, &mode, &provider)?;
        let modes: &[SslMode] = match (&*mode, &roots) {
            ("disable", _) => &[SslMode::Disable],
            ("allow", Roots::None) => &[SslMode::Disable, SslMode::Require],
            ("prefer", Roots::None) => &[SslMode::Prefer, SslMode::Disable],
            // libpq would go on in the clear after a failed check, which makes the check worthless.
            ("allow" | "prefer" | "require" | "verify-ca" | "verify-full", _) => {
                &[SslMode::Require]
            }
            _ => {
                let modes = "disable, allow, prefer, require, verify-ca or verify-full";
                return Err(format!("sslmode must be {modes}"));
            }
        };
        let versions = match parameters.text("ssl_min_protocol_version")? {
            None | Some("TLSv1" | "TLSv1.1" | "TLSv1.2") => vec![&TLS13, &TLS12],
            Some("TLSv1.3") => vec![&TLS13],
            Some(_) => return Err(malformed("ssl_min_protocol_version")),
        };
        let identity = if mode == "disable" { None } else { Identity::new(parameters)? };
        let sends_host_name = parameters.text("sslsni")? != Some("0");
        let tls = Self { modes, roots, identity, versions, sends_host_name, provider };
        tls.connector()?;
        Ok(tls)
    }

    /// Reads the files anew, so that certificates can be replaced under a running node.
    pub fn connector(&self) -> Result<MakeRustlsConnect, String> {
        let algorithms = self.provider.signature_verification_algorithms;
        let verifier: Arc<dyn ServerCertVerifier> = match &self.roots {
            Roots::None => Arc::new(Verifier { roots: None, checks_name: false, algorithms }),
            Roots::System(verifier) => verifier.clone(),
            &Roots::File { ref path, checks_name } => {
                let roots = Some(read_certificates(path, "sslrootcert")?);
                Arc::new(Verifier { roots, checks_name, algorithms })
            }
        };
        let builder = ClientConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&self.versions)
            .map_err(|error| format!("TLS: {error}"))?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        let mut config = match &self.identity {
            // The plainer `with_client_auth_cert` refuses a certificate of version 1.
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(
                identity.read(&self.provider)?,
            ))),
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = self.sends_host_name;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }
}

impl Roots {
    fn new(
        parameters: &Parameters,
        mode: &str,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Self, String> {
        let named = parameters.text("sslrootcert")?.map(PathBuf::from);
        let always_encrypts = !matches!(mode, "allow" | "prefer");
        let file = named.or_else(|| in_home("root.crt").filter(|_| always_encrypts));
        match (mode, file) {
            ("disable", _) => Ok(Self::None),
            (_, Some(path)) if path != Path::new("system") => {
                Ok(Self::File { path, checks_name: mode == "verify-full" })
            }
            // Anyone can get a certificate from a public authority, so its name must be checked.
            (_, Some(_)) | ("verify-full", None) => {
                let verifier = rustls_platform_verifier::Verifier::new(provider.clone());
                Ok(Self::System(Arc::new(verifier.map_err(|error| format!("TLS: {error}"))?)))
            }
            ("verify-ca", None) => Err("sslmode=verify-ca needs sslrootcert".into()),
            (_, None) => Ok(Self::None),
        }
    }
}

impl Identity {
    fn new(parameters: &Parameters) -> Result<Option<Self>, String> {
        let file = |key, usual| {
            Ok::<_, String>(parameters.text(key)?.map(PathBuf::from).or_else(|| in_home(usual)))
        };
        let Some(certificate) = file("sslcert", "postgresql.crt")? else { return Ok(None) };
        let key = file("sslkey", "postgresql.key")?.ok_or("sslcert needs sslkey")?;
        Ok(Some(Self { certificate, key }))
    }

    fn read(&self, provider: &CryptoProvider) -> Result<CertifiedKey, String> {
        let key = PrivateKeyDer::from_pem_file(&self.key)
            .map_err(|error| unreadable("sslkey", "an unencrypted key", &error))?;
        let key = provider.key_provider.load_private_key(key);
        let key = key.map_err(|error| format!("sslkey: {error}"))?;
        Ok(CertifiedKey::new(read_certificates(&self.certificate, "sslcert")?, key))
    }
}

/// One of the files that libpq looks for by itself, if it is there.
fn in_home(name: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(".postgresql").join(name)).filter(|path| path.exists())
}

fn read_certificates(path: &Path, key: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = read.map_err(|error| unreadable(key, "certificates", &error))?;
    if certificates.is_empty() {
        return Err(format!("{key} must be a PEM file with certificates"));
    }
    Ok(certificates)
}

/// An error about a file's content may quote it, so only one about reading the file is passed on.
fn unreadable(key: &str, content: &str, error: &rustls::pki_types::pem::Error) -> String {
    if let rustls::pki_types::pem::Error::Io(cause) = error {
        return format!("{key} cannot be read: {cause}");
    }
    format!("{key} must be a PEM file with {content}")
}
