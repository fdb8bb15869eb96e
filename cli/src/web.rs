//! What all of the command's HTTP requests have in common.

use reqwest::{Client, ClientBuilder, Url};

pub fn client_for(url: &Url) -> ClientBuilder {
    let client = Client::builder().user_agent(concat!("warrener/", env!("CARGO_PKG_VERSION")));
    // A proxy from the environment would reach its own host, not this one.
    let is_local = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
    if is_local { client.no_proxy() } else { client }
}
