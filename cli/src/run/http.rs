//! An HTTP endpoint as a handler.

use super::{Job, facts};
use crate::web;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::{Client, Url, redirect};
use std::{sync::Arc, time::Duration};
use warrener::{Failure, classify};

/// A server that has not accepted by then is unavailable, which the handler's timeout would not say.
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);

/// For the answer's body, which is evidence and no more.
const BODY_DEADLINE: Duration = Duration::from_secs(1);
const BODY_LIMIT: usize = 1024;

/// What a header cannot carry is percent-encoded, as is all that is not ASCII.
const UNFIT: &AsciiSet = &CONTROLS.add(b'%');

pub struct Endpoint {
    client: Client,
    url: Url,
    retry_on: Vec<u16>,
}

impl Endpoint {
    pub fn new(url: &str, retry_on: Vec<u16>) -> Result<Self, String> {
        let url = Url::parse(url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or("expected a URL that starts with http:// or https://")?;
        let client = web::client_for(&url).redirect(redirect::Policy::none()).connect_timeout(CONNECT_DEADLINE);
        Ok(Self { client: client.build().map_err(|error| classify::http_error(error).to_string())?, url, retry_on })
    }

    pub async fn post(self: Arc<Self>, job: Job) -> Result<(), Failure> {
        let mut request = self.client.post(self.url.clone());
        for (header, _, value) in facts(&job) {
            if let Some(value) = value {
                request = request.header(header, utf8_percent_encode(&value, UNFIT).to_string());
            }
        }
        let mut response = request.body(job.into_body()).send().await.map_err(classify::http_error)?;
        let verdict = classify::http_response(&response, &self.retry_on);
        // Reading a short body to its end also lets the connection be used again.
        let mut body = Vec::new();
        let read = async {
            while body.len() < BODY_LIMIT
                && let Ok(Some(chunk)) = response.chunk().await
            {
                body.extend(chunk.iter().take(BODY_LIMIT));
            }
        };
        _ = tokio::time::timeout(BODY_DEADLINE, read).await;
        verdict.map_err(|failure| failure.detail(String::from_utf8_lossy(&body)))
    }
}
