"""MubyNet (Zanfir et al., 2018): joints first, then limbs, then people, then their 3D poses."""
