//! ASN.1 values, taken apart one level at a time. They are read as BER, which some writers of PKCS#12 use.

use yasna::{ASN1Result, BERReader, Tag};

use super::KeyStoreError;

type Result<T> = std::result::Result<T, KeyStoreError>;

/// One encoded value, with its tag and length.
#[derive(Clone, PartialEq)]
pub(super) struct Element(pub(super) Vec<u8>);

impl Element {
    pub(super) fn sequence(&self) -> Result<Vec<Self>> {
        self.read(|reader| reader.collect_sequence_of(Self::whole))
    }

    /// The first `N` fields of a sequence, and the optional ones after them.
    pub(super) fn fields<const N: usize>(&self) -> Result<([Self; N], Vec<Self>)> {
        let mut fields = self.sequence()?;
        let optional = fields.split_off(N.min(fields.len()));
        Ok((fields.try_into().map_err(|_| KeyStoreError::Malformed)?, optional))
    }

    pub(super) fn set(&self) -> Result<Vec<Self>> {
        self.read(|reader| reader.collect_set_of(Self::whole))
    }

    /// What is inside `[0] EXPLICIT`.
    pub(super) fn explicit(&self) -> Result<Self> {
        self.read(|reader| reader.read_tagged(Tag::context(0), Self::whole))
    }

    /// The content of `[0] IMPLICIT OCTET STRING`.
    pub(super) fn implicit_bytes(&self) -> Result<Vec<u8>> {
        self.read(|reader| reader.read_tagged_implicit(Tag::context(0), |inner| inner.read_bytes()))
    }

    pub(super) fn bytes(&self) -> Result<Vec<u8>> {
        self.read(|reader| reader.read_bytes())
    }

    pub(super) fn bmp_string(&self) -> Result<String> {
        self.read(|reader| reader.read_bmp_string())
    }

    pub(super) fn number(&self) -> Result<u32> {
        self.read(|reader| reader.read_u32())
    }

    /// An object identifier, with dots.
    pub(super) fn oid(&self) -> Result<String> {
        Ok(self.read(|reader| reader.read_oid())?.to_string())
    }

    /// The object identifier that opens a sequence, and what follows it, such as an algorithm's parameters.
    pub(super) fn typed(&self) -> Result<(String, Self)> {
        let ([oid], rest) = self.fields()?;
        Ok((oid.oid()?, rest.into_iter().next().unwrap_or(Self(Vec::new()))))
    }

    fn whole(reader: BERReader<'_, '_>) -> ASN1Result<Self> {
        reader.read_der().map(Self)
    }

    fn read<T>(&self, read: impl FnOnce(BERReader<'_, '_>) -> ASN1Result<T>) -> Result<T> {
        yasna::parse_ber(&self.0, read).map_err(|_| KeyStoreError::Malformed)
    }
}
