use muster_macros::http_client;

#[http_client]
trait NoRoute {
    async fn item(&self) -> Result<(), Error>;
}

#[http_client]
trait TwoRoutes {
    #[get("/a")]
    #[post("/a")]
    async fn item(&self) -> Result<(), Error>;
}

#[http_client]
trait NoPath {
    #[get]
    async fn item(&self) -> Result<(), Error>;
}

#[http_client]
trait UnknownFlag {
    #[post("/a", retry)]
    async fn item(&self) -> Result<(), Error>;
}

#[http_client]
trait Contradiction {
    #[post("/a", idempotent, at_most_once)]
    async fn item(&self) -> Result<(), Error>;
}

#[http_client]
trait WholeUrl {
    #[get("http://catalog/a")]
    async fn item(&self) -> Result<(), Error>;
}

#[http_client]
trait OpenBrace {
    #[get("/a/{id")]
    async fn item(&self, id: u64) -> Result<(), Error>;
}

#[http_client]
trait InTheQuery {
    #[get("/a?id={id}")]
    async fn item(&self, id: u64) -> Result<(), Error>;
}

#[http_client]
trait NotAsync {
    #[get("/a")]
    fn item(&self) -> Result<(), Error>;
}

#[http_client]
trait Mutable {
    #[get("/a")]
    async fn item(&mut self) -> Result<(), Error>;
}

#[http_client]
trait Infallible {
    #[get("/a")]
    async fn item(&self) -> Vec<u8>;
}

fn main() {}
