//! The keys that log in over SSH, in each format that `ssh-keygen` and `openssl` write.

use std::{env, fs, path::Path};

use aes::{Aes128, Aes192, Aes256};
use anyhow::{Context, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit, block_padding::Pkcs7};
use des::TdesEde3;
use md5::{Digest, Md5};
use muster_net::Secret;
use russh::keys::{PrivateKey, decode_secret_key};

use crate::settings::SshSettings;

/// The keys that the settings name, or else those of the user's own that can be read. Blocks.
pub(super) fn load(ssh: &SshSettings) -> anyhow::Result<Vec<PrivateKey>> {
    let passphrase = ssh.passphrase.as_ref().map(Secret::expose);
    let read = |file: &Path| decode(&fs::read_to_string(file)?, passphrase);
    let mut keys = Vec::new();
    if let Some(text) = &ssh.private_key {
        keys.push(decode(text.expose(), passphrase).context("cannot use ssh.private_key")?);
    }
    if let Some(file) = &ssh.private_key_file {
        keys.push(read(file).with_context(|| format!("cannot use the key {}", file.display()))?);
    }
    if keys.is_empty() {
        let folder = env::home_dir().unwrap_or_default().join(".ssh");
        let files = ["id_ed25519", "id_ecdsa", "id_rsa"].map(|name| folder.join(name));
        keys.extend(files.iter().filter_map(|file| read(file).ok()));
    }
    Ok(keys)
}

fn decode(text: &str, passphrase: Option<&str>) -> anyhow::Result<PrivateKey> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let text = lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
    let needed = || passphrase.context("it is encrypted, and ssh.passphrase is not set");
    let key = if let Some((head, rest)) = text.split_once("Proc-Type: 4,ENCRYPTED\nDEK-Info: ") {
        decode_secret_key(&[head, &decrypt_pem(rest, needed()?)?].concat(), None)
    } else if text.contains("BEGIN ENCRYPTED PRIVATE KEY") {
        decode_secret_key(&text, Some(needed()?))
    } else {
        // A key that is not encrypted may have inherited a passphrase.
        decode_secret_key(&text, None).or_else(|_| decode_secret_key(&text, passphrase))
    };
    key.context("it is not a private key, or the passphrase is wrong or missing")
}

/// Undoes OpenSSL's traditional encryption, of which russh knows only AES-128 for RSA. `text` starts at the cipher's
/// name, and the result at the key's base64.
fn decrypt_pem(text: &str, passphrase: &str) -> anyhow::Result<String> {
    let malformed = "its PEM headers are malformed";
    let (cipher, text) = text.split_once(',').context(malformed)?;
    let (iv, text) = text.split_once('\n').context(malformed)?;
    let (body, end) = text.split_once("-----END").context(malformed)?;
    let (iv, body) = (hex::decode(iv)?, BASE64_STANDARD.decode(body.replace('\n', ""))?);
    let salt = iv.get(..8).context(malformed)?;
    let first = Md5::new().chain_update(passphrase).chain_update(salt).finalize();
    let second = Md5::new().chain_update(first).chain_update(passphrase).chain_update(salt);
    let key = [&first[..], &second.finalize()[..]].concat();
    let plain = match cipher {
        "AES-128-CBC" => decrypt::<Aes128>(&key, &iv, &body),
        "AES-192-CBC" => decrypt::<Aes192>(&key, &iv, &body),
        "AES-256-CBC" => decrypt::<Aes256>(&key, &iv, &body),
        "DES-EDE3-CBC" => decrypt::<TdesEde3>(&key, &iv, &body),
        other => bail!("its cipher, {other}, is not supported; `ssh-keygen -p` converts the key"),
    };
    let plain = BASE64_STANDARD.encode(plain.context("the passphrase is wrong")?);
    Ok(format!("{plain}\n-----END{end}"))
}

fn decrypt<C: BlockCipherDecrypt + KeyInit>(key: &[u8], iv: &[u8], body: &[u8]) -> Option<Vec<u8>> {
    let cipher = cbc::Decryptor::<C>::new_from_slices(&key[..C::key_size()], iv).ok()?;
    cipher.decrypt_padded_vec::<Pkcs7>(body).ok()
}
