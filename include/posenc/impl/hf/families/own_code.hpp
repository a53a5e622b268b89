// Models whose makers publish them with code of their own. Their model_type is missing, vague or
// that of another family, so the classes in `architectures` and `auto_map` tell them.
#pragma once

#include "posenc/impl/hf/families/text.hpp"

namespace posenc::hf::detail {

struct OwnCode {
  std::string_view names;  ///< Its classes, with spaces between.
  std::string_view published_type;
  std::string_view type;
  Entries entries;
  /// The position_embedding_type under which the code does as its model_type says.
  std::string_view plain_positions = {};
};

namespace rows {

// clang-format off
inline constexpr OwnCode own_code[] = {
    {"NewConfig NewModel NewForMaskedLM NewForSequenceClassification NewForTokenClassification",
        "new", "gte", {like(gte), {rope_theta, 1e4}}},
    // Without a fraction, this code learns a table of positions.
    {"NomicBertConfig", "nomic_bert", "nomic_bert", {like(nomic_bert),
        exactly(rotary_emb_fraction, 1)}},
    {"XLMRobertaFlashConfig XLMRobertaLoRA", "xlm-roberta", "jina_embeddings_v3",
        {Architecture::encoder, exactly(position_embedding_type, "rotary"), {rotary_emb_base}},
        "absolute"},
    {"JinaBertConfig JinaBertModel JinaBertForMaskedLM JinaBertForSequenceClassification",
        "bert", "jina_bert", {Architecture::encoder, Scheme::alibi,
        exactly(position_embedding_type, "alibi"), fixed(is_decoder, false)}},
};
// clang-format on

}  // namespace rows
}  // namespace posenc::hf::detail
