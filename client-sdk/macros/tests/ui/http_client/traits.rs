use muster_macros::http_client;

#[http_client]
struct NotATrait;

#[http_client]
trait Generic<T> {}

#[http_client(url = "/api")]
trait UnknownOption {}

#[http_client]
trait NotAMethod {
    type Item;
}

fn main() {}
