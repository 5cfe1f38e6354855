//! Number formats: the engine flags that ask for them, in vLLM's spelling, and how weights are laid out in them.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The format of activations and of weights that are not quantized.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Dtype {
    /// The checkpoint's, with float32 lowered to bfloat16.
    #[default]
    Auto,
    #[serde(alias = "bf16")]
    Bfloat16,
    #[serde(alias = "half", alias = "fp16")]
    Float16,
}

/// How the layers' weights are quantized. By default, as in the checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Quantization {
    /// 8-bit weights and activations.
    #[serde(alias = "deepseek_v4_fp8")]
    Fp8,
    /// 4-bit integer weights, 16-bit activations.
    #[serde(alias = "awq_marlin", alias = "auto_awq")]
    Awq,
    /// 4-bit integer weights, 16-bit activations.
    #[serde(alias = "gptq_marlin", alias = "auto_gptq")]
    Gptq,
    /// NVFP4: 4-bit floating-point weights and activations.
    #[serde(alias = "nvfp4")]
    ModeloptFp4,
    /// Whatever a Model Optimizer checkpoint declares.
    #[serde(alias = "modelopt_mixed", alias = "modelopt_mxfp8")]
    Modelopt,
    /// Whatever a compressed-tensors checkpoint declares.
    #[serde(rename = "compressed-tensors")]
    CompressedTensors,
    /// 16-bit weights are converted to FP8 as they load, with one scale per tensor.
    Fp8PerTensor,
    /// 16-bit weights are converted to FP8 as they load, with one scale per block of 128 × 128.
    Fp8PerBlock,
    /// 16-bit weights are converted to FP8 as they load, with one scale per row.
    Fp8PerChannel,
    /// Routed experts in MXFP4, as the checkpoint has them.
    #[serde(alias = "gpt_oss_mxfp4")]
    Mxfp4,
}

/// Where the weights get the format in which they are served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WeightSource {
    /// The model's checkpoint stores them in that format.
    Checkpoint,
    QuantizedOnLoad,
    /// The model stands for another checkpoint of itself, which was quantized beforehand.
    OtherCheckpoint,
}

impl Quantization {
    /// vLLM refuses these for a checkpoint that is quantized already.
    pub(super) fn is_only_on_load(self) -> bool {
        matches!(self, Self::Fp8PerTensor | Self::Fp8PerBlock | Self::Fp8PerChannel)
    }

    /// The weights that share a scale, where the method fixes that.
    pub(super) fn group(self) -> Option<u32> {
        (self == Self::Fp8PerBlock).then_some(128 * 128)
    }

    /// None for the methods that only a checkpoint can spell out.
    pub(super) fn format(self) -> Option<QuantizationFormat> {
        match self {
            Self::Fp8 | Self::Fp8PerTensor | Self::Fp8PerBlock | Self::Fp8PerChannel => Some(QuantizationFormat::Fp8),
            Self::Awq => Some(QuantizationFormat::Awq),
            Self::Gptq => Some(QuantizationFormat::Gptq),
            Self::ModeloptFp4 => Some(QuantizationFormat::Nvfp4),
            Self::Mxfp4 => Some(QuantizationFormat::Mxfp4),
            Self::Modelopt | Self::CompressedTensors => None,
        }
    }
}

/// The format of the KV cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum KvCacheDtype {
    /// FP8 if the checkpoint declares it, and otherwise the same as `dtype`.
    #[default]
    Auto,
    Bfloat16,
    Float16,
    Fp8,
    Fp8E4m3,
    Fp8E5m2,
}

/// The type of one element of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Element {
    Bf16,
    Fp16,
    Fp32,
    Fp8,
    Fp4,
    Int4,
    Int32,
    Int64,
    Int8,
    /// Part of a state, in which values of several types are packed.
    Byte,
}

impl Element {
    pub fn bits(self) -> u64 {
        match self {
            Self::Fp4 | Self::Int4 => 4,
            Self::Fp8 | Self::Int8 | Self::Byte => 8,
            Self::Bf16 | Self::Fp16 => 16,
            Self::Fp32 | Self::Int32 => 32,
            Self::Int64 => 64,
        }
    }
}

/// How a matrix of weights is scaled, and whether the activations that meet it are quantized too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QuantizationFormat {
    Unquantized,
    Fp8,
    Fp8WeightOnly,
    Awq,
    Gptq,
    Nvfp4,
    Nvfp4WeightOnly,
    Mxfp4,
    Mxfp8,
    Int8,
    Int8WeightOnly,
}

impl QuantizationFormat {
    /// The weights' element type, where unquantized ones are `plain`.
    pub fn element(self, plain: Element) -> Element {
        match self {
            Self::Unquantized => plain,
            Self::Fp8 | Self::Fp8WeightOnly | Self::Mxfp8 => Element::Fp8,
            Self::Int8 | Self::Int8WeightOnly => Element::Int8,
            Self::Awq | Self::Gptq => Element::Int4,
            Self::Nvfp4 | Self::Nvfp4WeightOnly | Self::Mxfp4 => Element::Fp4,
        }
    }
}

/// A quantization format with the number of weights that share one scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Encoding {
    pub format: QuantizationFormat,
    /// Zero where a scale covers a whole row or tensor, which takes too little memory to count.
    pub group: u32,
}

impl Encoding {
    pub const UNQUANTIZED: Self = Self { format: QuantizationFormat::Unquantized, group: 0 };
    pub const MXFP4: Self = Self { format: QuantizationFormat::Mxfp4, group: 32 };
    pub const MXFP8: Self = Self { format: QuantizationFormat::Mxfp8, group: 32 };

    /// The bits of scales and zero points that come with `weights` weights.
    pub fn scale_bits(self, weights: u64) -> u64 {
        use QuantizationFormat::*;
        let per_group = match self.format {
            Unquantized => 0,
            Fp8 | Fp8WeightOnly => 32,
            // A 16-bit scale and a 4-bit zero point.
            Awq => 20,
            // Symmetric, so the kernels keep no zero point.
            Gptq | Int8 | Int8WeightOnly => 16,
            Nvfp4 | Nvfp4WeightOnly | Mxfp4 | Mxfp8 => 8,
        };
        weights.checked_div(u64::from(self.group)).unwrap_or(0) * per_group
    }
}

/// Shows an enum as files spell it.
macro_rules! shown_as_spelled {
    ($($name:ident),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}

shown_as_spelled!(Dtype, Quantization, KvCacheDtype, Element, QuantizationFormat);
