use muster_macros::http_client;

#[http_client]
trait Misspelt {
    #[get("/a/{id}")]
    async fn item(&self, di: u64) -> Result<(), Error>;
}

#[http_client]
trait Unfilled {
    #[get("/a/{id}")]
    async fn item(&self) -> Result<(), Error>;
}

#[http_client]
trait TwoPlaces {
    #[get("/a")]
    async fn item(&self, #[query] #[header] id: u64) -> Result<(), Error>;
}

#[http_client]
trait UnknownForm {
    #[post("/a")]
    async fn item(&self, #[body(xml)] id: u64) -> Result<(), Error>;
}

#[http_client]
trait BadHeader {
    #[get("/a")]
    async fn item(&self, #[header("x id")] id: u64) -> Result<(), Error>;
}

#[http_client]
trait TwoBodies {
    #[post("/a")]
    async fn item(&self, #[body] a: u64, #[body] b: u64) -> Result<(), Error>;
}

#[http_client]
trait BodyOfGet {
    #[get("/a")]
    async fn item(&self, #[body] id: u64) -> Result<(), Error>;
}

fn main() {}
