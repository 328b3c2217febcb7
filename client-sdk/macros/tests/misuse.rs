//! Misuse of an attribute gives an error that says what to change.

#[test]
fn misuse_is_explained() {
    trybuild::TestCases::new().compile_fail("tests/ui/**/*.rs");
}
