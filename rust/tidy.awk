# Adds to bindgen's output what the headers' conventions say and C's types do not.
NR == 1 { print "// Written by rust/generate.sh. Do not edit." }
/^pub type __/ { next }

# An anonymous enum has the type of the typedef just before it, and is otherwise a set of flags.
/^pub type _bindgen_ty_/ { alias = ""; next }
/^pub const .*: _bindgen_ty_/ { sub(/_bindgen_ty_[0-9]+/, alias ? alias : "u32"); print; next }
{ alias = /^pub type nbk_[a-z_]* = [iu]32;/ ? $3 : "" }

# Default is all zeros, but for struct_size. Opaque types have none.
/^pub struct / { name = $3; default_of = "zeroed_default" }
/^    pub struct_size:/ { default_of = "sized_default" }
/^    _unused:/ { name = "" }
{ print }
/^}/ && name { print default_of "!(" name ");"; name = "" }
