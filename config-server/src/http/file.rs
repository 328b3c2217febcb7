//! One file of the repository, as bytes or as text with its placeholders resolved.

use std::{borrow::Cow, sync::Arc};

use axum::response::Response;
use encoding_rs::{Encoding, UTF_8};
use http::{
    HeaderMap,
    header::{ACCEPT, ACCEPT_CHARSET},
};
use muster_server_kit::Caller;

use super::{ApiError, TEXT, listed, respond, shared::share};
use crate::{
    access::Access,
    cipher::{Cipher, MARKER},
    environment::Environment,
    error::Fault,
    files::{self, Found},
    selector::Selector,
    service::Service,
    source::Freshness,
    store::{Store, blame},
    view::{View, substitute},
};

const BINARY: &str = "application/octet-stream";

pub(super) async fn serve(
    service: &Arc<Service>,
    caller: &Caller,
    selector: Selector,
    path: String,
    resolve: bool,
    headers: &HeaderMap,
) -> Result<Response, ApiError> {
    Access::check_selector(caller, &selector)?;
    let environment = service.catalog.read(&selector).await?;
    service.access.check_environment(caller, &selector, &environment)?;
    let stores = service.catalog.stores(&selector, Freshness::Polled).await?;

    let wants_bytes =
        listed(headers, ACCEPT).any(|media_type| media_type.eq_ignore_ascii_case(BINARY));
    let charset =
        listed(headers, ACCEPT_CHARSET).find_map(|name| Encoding::for_label(name.as_bytes()));
    let (owned, caller) = (Arc::clone(service), caller.clone());
    let response = service.catalog.offload(&stores, move |stores| {
        let found =
            files::find(stores, &environment, &selector, &path, owned.http.last_folder_first)?;
        if let Err(denied) =
            owned.access.check_file(&caller, &selector, &found.file, &found.namesakes)
        {
            return Ok(Err(denied));
        }
        let cipher = owned.decrypts_files.then_some(&owned.catalog.context.cipher);
        let text = || {
            text(&found, charset.unwrap_or(UTF_8), resolve.then_some(&environment), cipher)
                .map_err(|fault| blamed(fault, stores, &found))
        };
        Ok(Ok(match if wants_bytes { None } else { text()? } {
            Some(text) => respond(TEXT, share(text.into_bytes())),
            None => respond(BINARY, share(found.content)),
        }))
    });
    Ok(response.await??)
}

/// Names the commit that last changed the file, in place of the one that it was read from.
fn blamed(fault: Fault, stores: &[Arc<Store>], found: &Found) -> Fault {
    let store = stores.iter().find(|store| Arc::ptr_eq(&store.layout, &found.file.layout));
    let culprit = store
        .zip(found.commit.as_ref())
        .and_then(|(store, commit)| blame::file(store, commit, &found.file.path));
    Fault { commit: culprit.or(fault.commit), ..fault }
}

/// The file as text, or `None` if it is not text, which decoding would damage.
fn text(
    found: &Found,
    charset: &'static Encoding,
    environment: Option<&Environment>,
    cipher: Option<&Cipher>,
) -> Result<Option<String>, Fault> {
    let path = &found.file.path;
    let fault =
        |line, message| Fault { commit: found.commit.clone(), file: path.clone(), line, message };
    let (text, _, undecodable) = charset.decode(&found.content);
    if undecodable {
        return Ok(None);
    }
    let text = match environment {
        Some(environment) => {
            substitute(environment, &text).map_err(|error| fault(None, error.to_string()))?
        }
        None => Cow::Borrowed(&*text),
    };
    let holds_properties = path.rsplit('.').next().and_then(View::of_extension).is_some();
    let Some(cipher) = cipher.filter(|_| holds_properties) else {
        return Ok(Some(text.into_owned()));
    };
    let mut decrypted = String::with_capacity(text.len());
    for (number, mut line) in (1..).zip(text.split_inclusive('\n')) {
        let is_comment = line.trim_start().starts_with(['#', '!']);
        while let Some((before, after)) = line.split_once(MARKER).filter(|_| !is_comment) {
            let (ciphertext, rest) =
                after.split_at(after.find(['\'', '"', ' ', '\r', '\n']).unwrap_or(after.len()));
            let plaintext = cipher.decrypt(ciphertext).map_err(|error| {
                fault(Some(number), format!("a value does not decrypt: {error}"))
            })?;
            decrypted.push_str(before);
            line = insert(&plaintext, &mut decrypted, rest, path);
        }
        decrypted.push_str(line);
    }
    Ok(Some(decrypted))
}

/// Writes a plaintext between `out` and `rest`, so that it reads back the same. Returns what is left of `rest`.
fn insert<'a>(plaintext: &str, out: &mut String, rest: &'a str, path: &str) -> &'a str {
    let quoted = serde_json::Value::from(plaintext).to_string();
    if path.ends_with(".properties") {
        if plaintext.starts_with([' ', '\t']) {
            out.push('\\');
        }
        out.push_str(&plaintext.replace('\\', "\\\\").replace('\n', "\\n").replace('\r', "\\r"));
    } else if out.ends_with('"') {
        out.push_str(&quoted[1..quoted.len() - 1]);
    } else if !out.ends_with('\'') {
        out.push_str(plaintext);
    } else if let Some(rest) = rest.strip_prefix('\'')
        && plaintext.contains(char::is_control)
    {
        // Single quotes have no escapes, and fold a line break into a space.
        out.pop();
        out.push_str(&quoted);
        return rest;
    } else {
        out.push_str(&plaintext.replace('\'', "''"));
    }
    rest
}
