use muster_macros::{breaker, retry};

#[breaker(RANKING)]
struct App;

impl App {
    #[retry(SAVING)]
    fn blocking(&self) -> Result<(), ()> { Ok(()) }

    #[breaker(RANKING)]
    async fn no_result(&self) {}

    #[retry(SAVING)]
    async fn exclusive_self(&mut self) -> Result<(), ()> { Ok(()) }

    #[breaker(RANKING, fallback = Self::other)]
    async fn exclusive_argument(&self, _out: &mut String) -> Result<(), ()> { Ok(()) }
}

fn main() {}
