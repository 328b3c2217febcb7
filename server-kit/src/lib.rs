//! What all Muster servers share: settings, one port for gRPC and HTTP, access control, health, metrics and shutdown.
//!
//! A server names its own settings, and gives a `start` function that its `main` and `muster up` both call:
//!
//! ```no_run
//! use axum::{Router, routing::get};
//! use muster_server_kit::{Caller, Grant, HttpError, OwnSettings, Running, Server, Settings, run_main};
//!
//! #[derive(Debug, Default, serde::Deserialize, serde::Serialize)]
//! #[serde(default, deny_unknown_fields)]
//! struct Greeter {
//!     greeting: String,
//! }
//!
//! /// Greets its callers.
//! #[derive(clap::Args, serde::Serialize)]
//! struct Flags {
//!     /// What to say
//!     #[arg(long)]
//!     greeting: Option<String>,
//! }
//!
//! impl OwnSettings for Greeter {
//!     const NAME: &str = "muster-greeter";
//!     const PORT: u16 = 8000;
//!     type Flags = Flags;
//! }
//!
//! async fn start(settings: Settings<Greeter>) -> anyhow::Result<Running> {
//!     let mut server = Server::bind(&settings).await?;
//!     let greeting = settings.own.greeting;
//!     server.http(Router::new().route("/greeting", get(async move |caller: Caller| {
//!         caller.require(Grant::Discover, "greeter")?;
//!         Ok::<_, HttpError>(greeting)
//!     })));
//!     server.run()
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     run_main(start)
//! }
//! ```

mod access;
mod body;
mod certificates;
mod data_dir;
mod encoded;
mod endpoints;
mod guard;
mod http_error;
pub mod instance;
mod journal;
pub mod key_store;
mod process;
mod reload;
mod replies;
mod running;
mod server;
mod settings;
mod streams;
mod uploads;

pub use access::{
    Caller, Denied, Grant, Grants, Group, Guesses, OidcSettings, TooManyGuesses, User, Users,
};
pub use body::read_body;
pub use data_dir::default_data_root;
pub use encoded::{
    Encoded, GrpcMethods, GrpcReply, Handwritten, grpc_server_streaming, grpc_unary, no_such_method,
};
pub use http_error::HttpError;
pub use journal::Journal;
pub use process::{run_main, run_process};
pub use replies::{Replies, until_stopping};
pub use running::Running;
pub use server::Server;
pub use settings::{
    ClientTlsSettings, Limits, Overrides, OwnSettings, ServerFlags, ServerSettings, Settings,
    SpringFile, SpringFindings, SpringOrigin, TlsSettings,
};
pub use streams::{RawRequests, stream_replies, stream_requests};
