//! The formats of traces and logs that are recognised.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Mooncake,
    Bailian,
    LlmServingSim,
    /// JSON rows in no published format, whose keys say their units.
    Json,
    Azure,
    BurstGpt,
    Vidur,
    /// A table in no published format.
    Csv,
    VllmBench,
    SglangBench,
    AiPerf,
    GuideLlm,
    InferencePerf,
    LlmPerf,
    LmBench,
    OpenTelemetry,
    LiteLlm,
    Envoy,
    /// Answers of an OpenAI-style API, with their `usage`.
    Usage,
    /// Any other log with a `start_time`.
    Log,
    Weka,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mooncake => "Mooncake",
            Self::Bailian => "Bailian",
            Self::LlmServingSim => "LLMServingSim",
            Self::Json => "JSON",
            Self::Azure => "Azure",
            Self::BurstGpt => "BurstGPT",
            Self::Vidur => "Vidur",
            Self::Csv => "CSV",
            Self::VllmBench => "vLLM bench",
            Self::AiPerf => "AIPerf",
            Self::SglangBench => "SGLang bench",
            Self::GuideLlm => "GuideLLM",
            Self::InferencePerf => "inference-perf",
            Self::LlmPerf => "LLMPerf",
            Self::LmBench => "LMBench",
            Self::OpenTelemetry => "OpenTelemetry",
            Self::LiteLlm => "LiteLLM",
            Self::Envoy => "Envoy AI Gateway",
            Self::Usage => "API usage",
            Self::Log => "Request log",
            Self::Weka => "Weka",
        }
    }

    /// The tokens that one hash id covers, unless the file or the user says otherwise.
    pub fn block_size(self) -> u32 {
        if self == Self::Bailian { 16 } else { 512 }
    }
}
