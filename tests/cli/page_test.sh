#!/usr/bin/env bash
# Opens a report in Chromium, works its controls, and reads what it shows. $1 is the program.
source "$(dirname "$0")/expect.sh"
command -v chromium >/dev/null || exit 77
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Names can be any text; here the model's file and a pattern are markup.
graph=$scratch/'<img src=x>.json'
cp examples/transformer/graph.json "$graph"
sed 's|"\*.wo"|"*.w[o</script><img src=x>]"|' examples/transformer/dp_tp_sp.json >"$scratch/spec.json"
expect 0 'Step time' plan "$graph" --spec "$scratch/spec.json" --train --report "$scratch/plan.html"

cat >>"$scratch/plan.html" <<'HTML'
<script>
  const type = (id, text) => Object.assign($(id), { value: text }).oninput();
  for (const option of $("tensors").options) {
    option.selected = true;
    $("tensors").onchange();
  }
  type("tensor-filter", "layers.2.mlp.down");
  $("devices").children[3].onmouseenter();
  type("group-filter", "attention.out");
  $("phases").children[1].click();
  const facts = [`${document.images.length} images`, `${$("groups").querySelectorAll("tr").length} rows`];
  for (const id of ["title", "subtitle", "traffic", "memory-at", "groups", "holding"]) facts.push($(id).textContent);
  document.documentElement.replaceChildren(facts.join("; "));
</script>
HTML
shown=$(chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
  --no-proxy-server --host-resolver-rules='MAP * ~NOTFOUND' --user-data-dir="$scratch/profile" \
  --dump-dom "file://$scratch/plan.html" 2>/dev/null)
for text in '>0 images; 1 rows; &lt;img src=x&gt;.json' 'on 4 devices' 'tp144 MiB144 MiB' 'The peak is' \
  'bf16[4@dp,1024,4096]+sum(tp) → bf16[4@dp,1024@tp,4096]' \
  'finishes the sum that matmul left, for add; caused by *.w[o&lt;/script&gt;' \
  'Device 3 (dp=1, tp=1) holds [8192:16384, :]'; do
  [[ $shown == *"$text"* ]] || fail "the page does not show $text: ${shown:0:2000}"
done

exit $failed
