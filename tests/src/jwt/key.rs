//! Signing keys. They sign whatever they are given, and share no code with the proxy's JWT library.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;

pub enum Key {
    Hmac(Vec<u8>),
    Rsa(RsaKeyPair),
    Ec(EcdsaKeyPair),
    Ed25519(Ed25519KeyPair),
}

impl Key {
    pub fn hmac() -> Self {
        Self::Hmac(std::iter::repeat_with(|| fastrand::u8(..)).take(32).collect())
    }

    pub fn rsa() -> Self {
        Self::Rsa(RsaKeyPair::generate(KeySize::Rsa2048).unwrap())
    }

    pub fn ec() -> Self {
        Self::Ec(EcdsaKeyPair::generate(&signature::ECDSA_P256_SHA256_FIXED_SIGNING).unwrap())
    }

    pub fn ed25519() -> Self {
        Self::Ed25519(Ed25519KeyPair::generate().unwrap())
    }

    pub fn algorithm(&self) -> &'static str {
        match self {
            Self::Hmac(_) => "HS256",
            Self::Rsa(_) => "RS256",
            Self::Ec(_) => "ES256",
            Self::Ed25519(_) => "EdDSA",
        }
    }

    /// The bytes that verify its signatures.
    pub fn verifying_bytes(&self) -> &[u8] {
        match self {
            Self::Hmac(secret) => secret,
            Self::Rsa(pair) => pair.public_key().as_ref(),
            Self::Ec(pair) => pair.public_key().as_ref(),
            Self::Ed25519(pair) => pair.public_key().as_ref(),
        }
    }

    /// Its entry in a key set, which names no algorithm.
    pub fn jwk(&self, id: &str) -> Value {
        let bytes = self.verifying_bytes();
        let part = |start: usize, size: usize| BASE64.encode(&bytes[start..start + size]);
        let mut jwk = match self {
            Self::Hmac(_) => json!({ "kty": "oct", "k": part(0, bytes.len()) }),
            // In DER, nine bytes come before a modulus of 2,048 bits, and the exponent is last.
            Self::Rsa(_) => {
                json!({ "kty": "RSA", "n": part(9, 256), "e": part(bytes.len() - 3, 3) })
            }
            Self::Ec(_) => {
                json!({ "kty": "EC", "crv": "P-256", "x": part(1, 32), "y": part(33, 32) })
            }
            Self::Ed25519(_) => json!({ "kty": "OKP", "crv": "Ed25519", "x": part(0, 32) }),
        };
        jwk["kid"] = json!(id);
        jwk
    }

    /// Signs with [`Self::algorithm`], whichever one `header` names.
    pub fn sign(&self, header: Value, claims: Value) -> String {
        let signed = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
        let (message, random) = (signed.as_bytes(), SystemRandom::new());
        let signature = match self {
            Self::Hmac(secret) => {
                let mac = Hmac::<Sha256>::new_from_slice(secret).unwrap().chain_update(message);
                mac.finalize().into_bytes().to_vec()
            }
            Self::Rsa(pair) => {
                let mut bytes = vec![0; pair.public_modulus_len()];
                pair.sign(&signature::RSA_PKCS1_SHA256, &random, message, &mut bytes).unwrap();
                bytes
            }
            Self::Ec(pair) => pair.sign(&random, message).unwrap().as_ref().to_vec(),
            Self::Ed25519(pair) => pair.sign(message).as_ref().to_vec(),
        };
        format!("{signed}.{}", BASE64.encode(signature))
    }
}
