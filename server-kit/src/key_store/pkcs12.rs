//! PKCS#12, as RFC 7292 describes it: a list of parts, each a list of "bags" that hold one key or certificate.

use std::collections::HashMap;

use super::{Element, KeyStore, KeyStoreError, StoredKey, pbe};

const DATA: &str = "1.2.840.113549.1.7.1";
const ENCRYPTED_DATA: &str = "1.2.840.113549.1.7.6";
const KEY_BAG: &str = "1.2.840.113549.1.12.10.1.1";
const SHROUDED_KEY_BAG: &str = "1.2.840.113549.1.12.10.1.2";
const CERTIFICATE_BAG: &str = "1.2.840.113549.1.12.10.1.3";
const FRIENDLY_NAME: &str = "1.2.840.113549.1.9.20";
/// A key and its certificate have the same value for this.
const LOCAL_KEY_ID: &str = "1.2.840.113549.1.9.21";
/// Marks what `keytool -importcert` added, as opposed to a link in a key's chain.
const JAVA_TRUSTED: &str = "2.16.840.1.113894.746875.1.1";

type Result<T> = std::result::Result<T, KeyStoreError>;

pub(super) fn parse(bytes: &[u8], password: Option<&str>) -> Result<KeyStore> {
    let ([_version, content], mac) = Element(bytes.to_vec()).fields()?;
    let parts = Element(content.typed()?.1.explicit()?.bytes()?);
    if let Some((password, mac)) = password.zip(mac.first()) {
        pbe::verify_mac(mac, &parts.0, password)?;
    }
    let mut bags = Vec::new();
    for part in parts.sequence()? {
        for bag in bags_in(&part, password)? {
            bags.push(Bag::parse(&bag)?);
        }
    }
    let certificates = bags.iter().filter(|bag| bag.kind == CERTIFICATE_BAG);
    let certificates: Vec<_> = certificates.map(Certificate::parse).collect::<Result<_>>()?;

    let mut store = KeyStore::default();
    for bag in bags.iter().filter(|bag| matches!(&*bag.kind, KEY_BAG | SHROUDED_KEY_BAG)) {
        let alias = bag.attributes.get(FRIENDLY_NAME).map(Element::bmp_string).transpose()?;
        store.keys.push(StoredKey {
            alias: alias.unwrap_or_default().to_lowercase(),
            content: bag.value.clone(),
            encrypted: bag.kind == SHROUDED_KEY_BAG,
            chain: chain(bag, &certificates),
        });
    }
    // `openssl pkcs12 -nokeys` marks nothing, but a store without keys has no other purpose than trust.
    let is_trusted = |it: &Certificate<'_>| {
        store.keys.is_empty() || it.bag.attributes.contains_key(JAVA_TRUSTED)
    };
    store.trusted = certificates.into_iter().filter(is_trusted).map(|it| it.der).collect();
    Ok(store)
}

fn bags_in(part: &Element, password: Option<&str>) -> Result<Vec<Element>> {
    let (kind, content) = part.typed()?;
    match (&*kind, password) {
        (DATA, _) => Element(content.explicit()?.bytes()?).sequence(),
        (ENCRYPTED_DATA, Some(password)) => decrypt_part(&content, password),
        // A store may have been written with an empty password.
        (ENCRYPTED_DATA, None) => Ok(decrypt_part(&content, "").unwrap_or_default()),
        _ => Ok(Vec::new()),
    }
}

fn decrypt_part(content: &Element, password: &str) -> Result<Vec<Element>> {
    let ([_version, encrypted], _) = content.explicit()?.fields()?;
    let ([_type, algorithm, data], _) = encrypted.fields()?;
    let bags = pbe::decrypt(&algorithm, &data.implicit_bytes()?, password)?;
    bags.ok_or(KeyStoreError::WrongStorePassword)?.sequence()
}

struct Bag {
    kind: String,
    value: Element,
    /// The first value of each.
    attributes: HashMap<String, Element>,
}

impl Bag {
    fn parse(bag: &Element) -> Result<Self> {
        let ([kind, value], optional) = bag.fields()?;
        let mut attributes = HashMap::new();
        for attribute in optional.first().map_or(Ok(Vec::new()), Element::set)? {
            let (name, values) = attribute.typed()?;
            attributes.extend(values.set()?.into_iter().next().map(|value| (name, value)));
        }
        Ok(Self { kind: kind.oid()?, value: value.explicit()?, attributes })
    }
}

struct Certificate<'a> {
    bag: &'a Bag,
    der: Vec<u8>,
    issuer: Element,
    subject: Element,
}

impl<'a> Certificate<'a> {
    fn parse(bag: &'a Bag) -> Result<Self> {
        let der = Element(bag.value.typed()?.1.explicit()?.bytes()?);
        let ([signed], _) = der.fields()?;
        let fields = signed.sequence()?;
        // The first version of X.509 has no field for the version.
        let mut fields = fields.into_iter().skip_while(|field| field.explicit().is_ok());
        let (issuer, subject) = fields.nth(2).zip(fields.nth(1)).ok_or(KeyStoreError::Malformed)?;
        Ok(Self { bag, der: der.0, issuer, subject })
    }
}

/// The file does not list a key's chain, so it is followed from the key's certificate, by each one's issuer.
fn chain(key: &Bag, certificates: &[Certificate<'_>]) -> Vec<Vec<u8>> {
    let sharing = |attribute| {
        let value = key.attributes.get(attribute)?;
        certificates.iter().find(|it| it.bag.attributes.get(attribute) == Some(value))
    };
    let own = sharing(LOCAL_KEY_ID).or_else(|| sharing(FRIENDLY_NAME));
    let chain = std::iter::successors(own, |last| {
        certificates.iter().find(|it| it.subject == last.issuer && last.subject != last.issuer)
    });
    // Two authorities may have signed each other.
    chain.take(certificates.len()).map(|it| it.der.clone()).collect()
}
