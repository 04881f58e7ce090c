//! Seals a secret so that only one node can read it, with HPKE (RFC 9180). A node's private key
//! never leaves its memory, so nothing in the database or its backups opens what was sealed.

use hpke::aead::ChaCha20Poly1305 as Aead;
use hpke::kdf::HkdfSha256 as Kdf;
use hpke::kem::X25519HkdfSha256 as Kem;
use hpke::{Deserializable, HpkeError, Kem as _, OpModeR, OpModeS, Serializable};

type PrivateKey = <Kem as hpke::Kem>::PrivateKey;
type PublicKey = <Kem as hpke::Kem>::PublicKey;
type EncappedKey = <Kem as hpke::Kem>::EncappedKey;

const PURPOSE: &[u8] = b"runbus: a secret from one node to another";

pub(super) struct KeyPair(PrivateKey);

impl KeyPair {
    pub fn new() -> Self {
        Self(Kem::gen_keypair().0)
    }

    pub fn public_key(&self) -> Vec<u8> {
        Kem::sk_to_pk(&self.0).to_bytes().to_vec()
    }

    pub fn unseal(&self, sealed: &[u8]) -> Result<Vec<u8>, HpkeError> {
        let parts = sealed.split_at_checked(EncappedKey::size());
        let (key, text) = parts.ok_or(HpkeError::OpenError)?;
        let key = EncappedKey::from_bytes(key)?;
        hpke::single_shot_open::<Aead, Kdf, Kem>(&OpModeR::Base, &self.0, &key, PURPOSE, text, &[])
    }
}

pub(super) fn seal(public_key: &[u8], secret: &[u8]) -> Result<Vec<u8>, HpkeError> {
    let recipient = PublicKey::from_bytes(public_key)?;
    let (key, text) =
        hpke::single_shot_seal::<Aead, Kdf, Kem>(&OpModeS::Base, &recipient, PURPOSE, secret, &[])?;
    Ok([&key.to_bytes()[..], &text].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_node_that_a_secret_was_sealed_to_opens_it() {
        let node = KeyPair::new();
        let sealed = seal(&node.public_key(), b"Bearer abc").unwrap();
        assert_eq!(node.unseal(&sealed).unwrap(), b"Bearer abc");
        assert!(KeyPair::new().unseal(&sealed).is_err());
        assert!(node.unseal(&sealed[..10]).is_err());
    }
}
