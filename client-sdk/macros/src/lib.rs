//! The attributes of the Muster SDK.

mod guard;
mod http_client;
mod lock;
mod wrap;

use proc_macro::TokenStream;

/// Runs an `async fn` through a circuit breaker.
///
/// | Argument | Meaning |
/// |---|---|
/// | first | An expression for the `Breaker`, such as `self.ranking` or a static |
/// | `fallback = PATH` | An `async fn` with the same arguments and result, and a last argument `Failure<E>` that says why |
/// | `when = PREDICATE` | Only errors for which this `Fn(&E) -> bool` is true count, and reach the fallback |
///
/// With a fallback, the arguments must be `Clone`. Without one, the error type must implement
/// `From<Failure>`, as `anyhow::Error` and `tonic::Status` do. Of several attributes, the top one is
/// the outermost.
#[proc_macro_attribute]
pub fn breaker(options: TokenStream, item: TokenStream) -> TokenStream {
    guard::Guard::Breaker.expand(options.into(), item.into()).into()
}

/// Runs an `async fn` again when it fails.
///
/// | Argument | Meaning |
/// |---|---|
/// | first | An expression for the `Retry`, such as `self.saving` or a static |
/// | `recover = PATH` | An `async fn` with the same arguments and result, and a last argument `Exhausted<E>` |
/// | `when = PREDICATE` | Only errors for which this `Fn(&E) -> bool` is true are retried |
///
/// The arguments must be `Clone`: each attempt gets its own. Of several attributes, the top one is
/// the outermost.
#[proc_macro_attribute]
pub fn retry(options: TokenStream, item: TokenStream) -> TokenStream {
    guard::Guard::Retry.expand(options.into(), item.into()).into()
}

/// Misuse is reported at compile time.
#[proc_macro_attribute]
pub fn http_client(options: TokenStream, item: TokenStream) -> TokenStream {
    http_client::expand(options.into(), item.into()).into()
}

/// Runs an `async fn` only while it holds a lock.
///
/// | Argument | Meaning |
/// |---|---|
/// | first | An expression for the `Locks`, such as `self.locks` or a static |
/// | `key = "cart:{order.cart}"` | The lock's name: a template over the arguments and their fields, or any expression for a string |
/// | `wait = "2s"` | How long to wait for a rival: a time, `"forever"` or a `Duration`. By default it fails at once |
/// | `lease = "30s"` | The lease, which is renewed while the body runs. The default is 10 s |
/// | `fixed_lease = "30s"` | A lease that is not renewed |
///
/// Without a key, the name is the MD5 of the function's path and its arguments but `self` as JSON, so
/// those must be `Serialize`. The error type must implement `From<LockError>`, as `anyhow::Error` and
/// `tonic::Status` do. If the lock is lost, the body is dropped where it waits. Of several
/// attributes, the top one is the outermost.
#[proc_macro_attribute]
pub fn lock(options: TokenStream, item: TokenStream) -> TokenStream {
    lock::expand(options.into(), item.into()).into()
}
