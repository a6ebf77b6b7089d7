//! Counts each HTTP request to S3. One call to storage can take several, and each is billed.

use std::sync::Arc;

use async_trait::async_trait;
use hyper::header::CONTENT_LENGTH;
use hyper::{Method, StatusCode};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};

use crate::meters::s3::{Bill, RequestClass, THROTTLED};

#[derive(Debug)]
pub struct MeteredConnector(pub Arc<Bill>);

impl HttpConnector for MeteredConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(MeteredClient { client, bill: self.0.clone() }))
    }
}

#[derive(Debug)]
struct MeteredClient {
    client: HttpClient,
    bill: Arc<Bill>,
}

#[async_trait]
impl HttpService for MeteredClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let class = classify(request.method(), request.uri().query().unwrap_or_default());
        let is_download = class == RequestClass::Get && request.method() == Method::GET;
        self.bill.note_request(class, request.body().content_length() as u64);
        let response = self.client.execute(request).await?;
        if THROTTLING.contains(&response.status()) {
            THROTTLED.add(1);
        } else if is_download {
            let length = response.headers().get(CONTENT_LENGTH);
            let length = length.and_then(|it| it.to_str().ok()?.parse().ok());
            self.bill.note_download(length.unwrap_or(0));
        }
        Ok(response)
    }
}

/// Amazon sends `SlowDown` with the first of these, and some other stores with the second.
pub const THROTTLING: [StatusCode; 2] =
    [StatusCode::SERVICE_UNAVAILABLE, StatusCode::TOO_MANY_REQUESTS];

fn classify(method: &Method, query: &str) -> RequestClass {
    let has = |name| query.split('&').any(|pair| pair.split('=').next() == Some(name));
    match *method {
        Method::DELETE => RequestClass::Delete,
        Method::POST if has("delete") => RequestClass::Delete,
        Method::PUT | Method::POST => RequestClass::Put,
        _ if has("list-type") => RequestClass::List,
        _ => RequestClass::Get,
    }
}
